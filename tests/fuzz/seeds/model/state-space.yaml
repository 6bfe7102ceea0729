format: 2
equations:
  - gut_t = -ka*gut
  - c_t = ka*gut - ke*Min(c(t - tau), 3) + pump(t - 2)*sign(t - ts) + noise(0.1*c)
  - {lhs: 2*q_ttt + c_t, rhs: "-Max(q, 0)", diffusion: 0.5}
  - V = base + c/volume
constants:
  ka: {value: 90, identifiable: false, profile: [12.3, null]}
  ke: {value: 0.2, stderr: 0.01}
  base: 1
  tau: 1.5
inputs: [pump, Dose]
interpolation: {pump: hold}
hidden: [gut, c]
start: {gut: Dose*F}
runs:
  - {run: a, constants: {ka: {value: 1.5, stderr: 0.1}, ke: {value: 0.21, stderr: 0.002}}}
  - {run: b, constants: {ka: {value: 50, identifiable: false}}}
