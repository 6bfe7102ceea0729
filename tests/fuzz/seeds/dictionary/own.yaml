format: 1
degree: 2
derivatives: 2
terms: [u_x**2, sin(x)*$u, exp(-u/v)]
exclude: [u*v*..., u_xx]
groups:
  - {time_order: 2, terms: [$u_t**3], price: 2}
