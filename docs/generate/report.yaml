# The meaning of each report key, in the page's order. `*` matches any name, and the first match counts.
# A key that only unusual inputs cause, and no fit in report.py does, is [its task, its meaning].

The run:
  schema: The version of this layout, 1.
  task: The command.
  format: The format version of the run's files, 3.
  id: A hash of the inputs and the request.
  request.preset: The built-in preset that was named, or `default`.
  request.settings.*: What you set, by dotted key, and always the model and the seed.
  settings_id: A hash of the inputs and every setting in `config.yaml`.
  input.path: The input's path.
  input.sha256: Of its content.
  input.others_sha256: Of the files that settings name, such as a mask.
  input.shape: Of the values that were read.
  input.bytes: Its size on disk.
  stop_reason: "`target`, `steps`, `time`, `converged`, `diverged` or `interrupted`."
  reached_target: True, false, or `null` with no target.
  failure: "`null`, or why the result is no success. The exit code is then 1."
  warnings: The warnings that were printed.
  steps: The solver's steps.
  best_step: The step whose weights were kept, with SOAP and Adam.
  early_stops.*: [linearizer, "For each stage that stopped on held-out error, the step that it went back to."]
  seconds.fit: The solver alone.
  seconds.compile: Compiling or loading kernels.
  seconds.score: Scores and baselines.
  seconds.write: The files and the figure.
  seconds.total: All of the run, without Python's start and the imports.
  device: Where the fit ran.
  backend: What really ran there, fused kernels or plain torch.
  threads: CPU threads.
  seed: The random seed.
  versions.*: Of inrfit, Python, torch, NumPy and numba.
  files: The run's own files.

The model:
  model.name: The architecture, or a plug-in's name.
  model.parameters: Every stored number.
  model.parameters_per_value: Those, over the input's values.
  model.bytes: The size of `model.safetensors`.
  model.networks: How many; 1 with `--single`.
  model.depth: Hidden layers.
  model.widths: Each channel's widest network.
  model.tile: The size of a tile along each axis; null for a PDE's unequal tiles.
  model.trained: [pde, "`readout` on tiles, whose shared hidden layers keep their initial weights; `all` on one network."]
  model.omega.*: The `top` and `median` frequency of the fitted first layer, in radians where a network spans ±1.
  model.recipe: The kind of Linearizer.
  model.picture: The shape of its pictures.
  model.value_range: The range of its data, which its samples keep.
  model.atoms: The size of the dictionary.
  model.k: The most atoms in a row.
  model.background: Whether a common background is taken out first.
  model.standardized: Whether each column is scaled by its standard deviation.
  model.inputs: Columns in.
  model.targets: Columns to predict.

Scores:
  metrics.psnr: In dB. Against `--truth` if given, and otherwise the input, unless a picture or a sound is restored. For CT it needs a true picture, and for a PDE an exact solution or a reference, whose range is the peak. A Linearizer scores held-out pictures inverted, projected or styled.
  metrics.ssim: Of the same pair.
  metrics.mse: Of the same pair. A Vector Network scores held-out rows' targets, or the rows rebuilt from k atoms.
  metrics.data_range: The peak in PSNR.
  ssim_window: The window in SSIM.
  metrics.channel_psnr: [volume, "Each channel's, over its own range. A picture has it where a channel has a scale of its own."]
  metrics.worst_channel_psnr: [volume, The least of those.]
  metrics.snr: In dB.
  metrics.worst_channel_snr: [audio, "With several channels, the least of their own."]
  metrics.spectral_similarity: The cosine between the magnitude spectra.
  metrics.between: The PSNR against a Lanczos interpolation of the input, at random places between the samples.
  metrics.held_out.*: With `--holdout`, `psnr` and `mse` of the samples that the fit never saw. Points always have it, with `rms` or `rms_by_column`.
  baselines.*: The same scores as in `metrics`, under the name of each classical method.
  written.file: The reconstruction.
  written.psnr: Of that file, read back.
  written.snr: The same for SNR.
  written.exact: Whether it equals the input in every value.
  written.clipped: Samples beyond the file's range.
  written.png_window: The attenuations that the PNG shows as black and white.
  restoration.missing: Values that were filled.
  restoration.noise: The noise's standard deviation, in the file's levels. For correlated noise, that of white noise that takes as much smoothing.
  restoration.method: What restored the signal, before the model was fitted to it.
  restoration.model_psnr: How closely the model holds that result; for a volume, the known values.
  restoration.scored: "What `metrics` scores: the restored `result`; or for a volume the `model`, without `--truth` at the `known` values."
  restoration.direct: [image, "True with `--direct`, also for sound and volumes: the network itself did the work."]
  restoration.upscale: The enlargement.
  sample_rate: In Hz.

Volumes and points:
  metrics.largest_error: In the input's units.
  metrics.missing.*: [volume, "With `--truth`, the scores of the missing values alone."]
  geometry.*: "The input's `format`, `axes`, `spacing`, `units`, `origin`, `affine` and `value_unit`, as far as it has them."
  metrics.rms: The root mean square error at all rows, in the values' unit.
  metrics.rms_by_column.*: The same for each of several value columns.
  points.inputs: The columns of coordinates, in the order of `--at`.
  points.values: The fitted columns.
  metrics.estimated_error_by_column.*: "[The RMS error to expect](points.md#scores) in the rows' hull, for each of several value columns. With one, it is `metrics.estimated_error`."
  points.rows: Rows with all coordinates and at least one value.
  points.held_out: How many readings of a column were held out and scored, at most.
  points.columns.*: "For each value column: its `readings`, those `held_out`, in how many `folds`, the sides of a `block` (null for single places), and the estimated `noise` of a reading."
  points.levels: "For each `column` and level, its networks' `width`, and the chosen `order`, `corner`, `stretch` and `penalties`."

Shapes:
  metrics.chamfer: "[The mean distance](shapes.md#scores) between the written surface and the reference, in radii."
  metrics.hausdorff: The largest such distance.
  metrics.normal_consistency: The mean absolute cosine between their normals.
  metrics.iou: The volume in both over the volume in either, where both are closed.
  model.levels: The networks on each level, the coarsest first.
  shape.radius: That of the input's bounding sphere, in the file's units.
  shape.input.*: "A mesh's `faces`, and whether it is `closed`. A cloud's `points`, their `spacing` in radii, the source of its `normals`, the chosen `neighbours` and `normal_weight`, and the RMS `held_out_distance` in radii."
  shape.surface.*: "Of `reconstruction.ply`: its `faces`, `parts` and `area`, and if it is `closed`, its `genus` and `volume`. In the file's units."

Sets of pictures:
  metrics.median_psnr: Over the pictures. `metrics.psnr` is that of their mean squared error.
  metrics.worst_psnr: The least of a picture.
  dataset.items: The pictures that were fitted, which are the rows of `weights.npy`.
  dataset.blocks: The `name` and `shape` of each part of one network's weights, in order.

CT:
  metrics.sinogram_error: The relative L2 error of the picture's projections, on the views that were fitted.
  metrics.held_out_error: The same on views that were not. Only this ranks methods on a real scan.
  metrics.center: The rotation centre, in bins.
  scan.center: The same.
  scan.shifts: Each view's fitted shift from that centre, in bins. All are 0 for a still scan.
  scan.lean: How far the centre moves for each row. `center` is that of the middle one of the rows that were read.
  scan.row_shifts: [ct, "Each view's fitted shift across the rows, if a stack has any."]
  scan.slant: [ct, "How many rows a slice climbs for each bin, if any: the other half of a turned camera."]
  scan.middle_row: [ct, The detector row that a cone's source faces.]
  scan.missing: [ct, "NaN or infinite readings, which were left out."]
  scan.layout: The order of the file's axes.
  scan.values: "`counts` or `integrals`."
  scan.beam: "`parallel`, `fan` or `cone`."
  scan.angles.*: The `first` and `last` in degrees, and their `count`.
  scan.picture.*: The reconstruction's `size`, and its `pixel`'s.
  scan.pixel_size.*: [ct, "A bin's `size` at the sample, and the `dataset` of the file that gave it."]
  scan.simulation.*: With `--simulate`, its `views`, `bins` and `noise`.
  scan.slice: [ct, The row of the detector that was reconstructed.]
  scan.slices: [ct, "For a volume, the first row and the one after the last."]
  scan.direction: [ct, "`reversed`, if the data turn against the angles."]
  scan.truncated: [ct, "True, if the object is wider than the detector."]
  scan.dead_bins: [ct, Bins that were filled from their neighbours.]
  scan.air: [ct, The least and greatest correction of the air level.]
  scan.noise: The noise's standard deviation, in the scaled sinogram that is fitted.
  scan.stripes: That of the bins' offsets, which cause rings; 0 if noise explains them.
  scan.tv_weight: The prior's weight.
  scan.baseline_tv_weight: That of pixel total variation, chosen in the same way.
  scan.views_used: Views that were fitted.
  scan.views_held_out: Views that were only scored.

Your own measurement:
  metrics.data_error: The relative L2 error on the data that were fitted. With `--holdout`, `metrics.held_out_error` is that on the others.
  operator.shape: The unknown grid's.
  operator.complex: Whether it is complex.
  operator.prior_weight: That of total variation. With `--direct` only the pixels have it.
  operator.parameters.*: [inverse, "Each fitted parameter that is real and has up to 16 values."]

PDEs:
  metrics.residuals.*: For each equation and condition, left side less right on points that training never saw, over the size of its terms. On one network that is a root mean square. On tiles it is a mean absolute value, where what averages out within a narrow tile counts less, and the faces between tiles have entries too.
  metrics.residual: The root of the sum of their squares.
  pde.residual_sizes.*: Those sizes, in the solution that was found. Of several windows, the largest is given.
  metrics.estimated_error: [pde, "The worst unknown's relative L2 error, from a finer solve. For an ODE on one network it is the largest error, over the unknown's largest value. Absent where the solve failed or was cut short."]
  metrics.relative_l2: Against the exact solution at 32,768 points, or against the reference, over all unknowns together. The baseline `constant` is the mean of the conditions and data.
  metrics.max_error: Of the same pair.
  metrics.relative_l2_of.*: [pde, The relative L2 error of each unknown of a system.]
  pde.scored_against: Which of the two that was.
  pde.parameters.*: "`value` and `std`, its standard error, for each fitted constant; null if the data leave no freedom to show their noise. A loaded model has them as `signal.parameters`."
  metrics.fitted.*: The same as text.
  metrics.misfit.*: For each measured unknown, the root mean square of fit less data, in its own units.
  pde.outliers: The rows of the data with a value that was left out.
  pde.outputs.*: The spec's outputs that are numbers. A complex one is `NAME_re` and `NAME_im`.
  pde.variables: Their names, in the order of the model's coordinates.
  pde.unknowns: Their names, in the order of its outputs.
  pde.windows: The time windows or slabs, which are solved one after another.

Linearizers and Vector Networks:
  split.*: How many pictures or rows were used to `train`, for `validation`, and `held_out` for the scores.
  metrics.sample_distance: The energy distance between 2,000 samples and the held-out pictures, in pixels plus in maps of where each picture has detail. It is near 0 for real pictures, however few, and decides whether the fit warns that PCA wins.
  metrics.frechet_distance: Between the same sets, in `feature_space`. It is not FID. It needs some hundreds of held-out pictures; with fewer it favours mottled samples over soft ones.
  metrics.feature_space: "`random-conv-v1`: 240 pooled features of a fixed, untrained network of three convolutions. It needs no download, and notices blur more than meaning."
  metrics.nearest_ratio: The samples' distance to the nearest training picture, over that to the nearest held-out one. Well below 1 is memorising.
  metrics.copy_share: The share of samples that are three times nearer to a training picture than a typical held-out picture is.
  metrics.whole_set_psnr: Of all the pictures inverted, trained on or not, as `invert` prints it for the fitted file.
  metrics.collapse_mse: Between one step and the steps that it replaces.
  metrics.noise_length: The median length of inverted noise, over that of normal noise. Near 1, it is typical noise.
  metrics.denoised_psnr: A projector's, on noise of 0.3.
  metrics.clutter_frechet_distance: Of its results on random blotches.
  metrics.idempotence_mse: Of f(f(x)) against f(x).
  metrics.rank: The rank that it kept.
  metrics.gap_mse: Of a random quarter of the entries, hidden and filled in.
  metrics.scaled_gap_mse: For a standardised table, the same with each column in its standard deviations.
  metrics.sparse_gap_mse: Of the gaps from a few atoms alone, with no dense refit.
  metrics.sparse_mse: The same for the targets.
  metrics.active_atoms: The mean number in a row.
  metrics.atoms_used: How many atoms are used at all.
  metrics.atom_usage: The share of rows that use each.
  metrics.coherence: The largest cosine between two used atoms. Near 1, codes are not unique.
