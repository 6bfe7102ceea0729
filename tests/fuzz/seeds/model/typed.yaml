constants: {k: 2, d: {value: 1}}
equations:
  - x_tt = -k*x - d*x_t + ...
  - lhs: "0"
    rhs: x + y - 1
