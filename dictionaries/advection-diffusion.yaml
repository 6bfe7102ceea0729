format: 1
description: Transport, diffusion, linear decay and a constant source
degree: 1
derivatives: 2
rates: 1
terms: [$u*$u_$x, $v*$u_$x]
