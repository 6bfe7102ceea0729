# The prior over equations, as a probabilistic grammar. A code length is -log of a probability under it.
#
#   equation = a set of terms, each with a free coefficient
#   term     = a product of factors
#   factor   = a field or one of its derivatives | a coordinate | an operator applied to a sum of terms

# The probabilities that a term has a first factor, that it has a further one, that the sum under an operator has a
# further term, and that a term of that sum has a free coefficient.
first_factor: 0.88
next_factor: 0.45
next_term: 0.35
inner_constant: 0.4
# The last of those under exp or a hyperbolic function, whose argument has no natural unit as an angle has.
rate_constant: 0.8
# The probability that a term of that sum is a constant, as in K + u.
inner_offset: 0.35
# The probability that a coefficient or an exponent which could be free is a given small number, as in sin(2*u) or u**1.5.
fixed_number: 0.12
# The odds that terms of different degrees are added with no coefficient between them, as in exp(u + v**2).
mixed_degrees: 0.1
# The odds of a sum under a free exponent, relative to one under another operator.
power_of_sum: 0.1

# The kinds of factor. All products of equally many fields are equally probable.
field: 0.75
coordinate: 0.03
operator: 0.22
# The odds that a field divides rather than multiplies.
inverse_field: 0.04

# A field's spatial derivative, by its order from 0, and each of its time derivatives.
derivative_orders: [0.4, 0.2, 0.26, 0.06, 0.06, 0.01, 0.01]
time_derivative: 0.6

# `saturation` is a summand over its sum, as in u/(K + u), `power` has a free exponent, `group` is a sum in parentheses,
# and `repeat` is a call that an earlier term of any equation has, with the same constants. Any other function has the
# probability of `other`.
operators:
  reciprocal: 0.12
  saturation: 0.19
  sin: 0.1
  cos: 0.07
  exp: 0.1
  log: 0.04
  sqrt: 0.05
  power: 0.03
  tanh: 0.05
  abs: 0.03
  sign: 0.02
  Min: 0.02
  Max: 0.02
  delay: 0.04
  group: 0.02
  sinh: 0.005
  cosh: 0.005
  repeat: 0.08
  other: 0.01

# The prior odds of each further time order of an equation, of each unmeasured state, of process noise in an equation,
# of discrete time, and of each further frequency band in which the residual has its own variance.
time_order: 0.3
hidden_state: 0.1
process_noise: 0.1
discrete_time: 0.1
discrepancy: 0.1
