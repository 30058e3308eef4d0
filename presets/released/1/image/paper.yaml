description: Each model's published single network, optimiser and schedule. It takes minutes.
base: common/paper
target_psnr: null
