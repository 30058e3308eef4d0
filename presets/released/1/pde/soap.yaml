description: SOAP, for networks too large for Levenberg-Marquardt. Slower, and fewer digits.
condition_weight: 1
solver: {name: soap, rate: 0.01, refresh: 10, scales: {readout: 1}}
