format: 1
description: Cubic reactions, and diffusion along each axis
degree: 3
rates: 1
terms: [$u_$x$x]
