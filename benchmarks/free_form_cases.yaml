# Published systems with non-polynomial terms, in scaled units: suite/score.py --cases free_form_cases.yaml

# Ecology
rosenzweig_macarthur:
  groups: [generated]
  judge: values
  system: {n: r*n*(1 - n/k) - a*n*p/(h + n), p: e*n*p/(h + n) - m*p}
  constants: {r: 1, k: 3, a: 1.2, h: 0.9, e: 0.8, m: 0.35}
  start: {n: [0.3, 4], p: [0.3, 2.5]}
  runs: 6
  time: [20, 151]
holling_tanner:
  groups: [generated]
  judge: values
  system: {n: r*n*(1 - n/k) - a*n*p/(h + n), p: s*p*(1 - c*p/n)}
  constants: {r: 1, k: 5, a: 1.1, h: 0.8, s: 0.4, c: 0.9}
  start: {n: [0.5, 5], p: [0.3, 3]}
  runs: 6
  time: [15, 151]
spruce_budworm:
  groups: [generated]
  judge: values
  system: {n: r*n*(1 - n/k) - b*n**2/(a + n**2)}
  constants: {r: 0.55, k: 10, b: 1.1, a: 1.2}
  start: {n: [0.3, 12]}
  runs: 6
  time: [15, 151]
beddington_deangelis:
  groups: [generated]
  judge: values
  system: {n: r*n - a*n*p/(1 + b*n + c*p), p: e*n*p/(1 + b*n + c*p) - m*p}
  constants: {r: 0.8, a: 2, b: 0.5, c: 0.6, e: 1.4, m: 0.7}
  start: {n: [0.5, 3], p: [0.5, 3]}
  runs: 6
  time: [12, 151]
gompertz:
  groups: [generated]
  judge: values
  system: {n: r*n*log(k/n)}
  constants: {r: 0.6, k: 4}
  start: {n: [0.05, 9]}
  runs: 6
  time: [8, 151]
theta_logistic:
  groups: [generated]
  judge: values
  system: {n: r*n*(1 - (n/k)**h)}
  constants: {r: 0.8, k: 3, h: 1.6}
  start: {n: [0.05, 7]}
  runs: 6
  time: [8, 151]
ivlev:
  groups: [generated]
  judge: values
  system: {n: r*n*(1 - n/k) - a*p*(1 - exp(-b*n)), p: e*p*(1 - exp(-b*n)) - m*p}
  constants: {r: 1, k: 4, a: 1.3, b: 0.8, e: 0.9, m: 0.5}
  start: {n: [0.3, 5], p: [0.3, 2]}
  runs: 6
  time: [18, 151]
hastings_powell:
  groups: [generated]
  judge: values
  system: {n: n*(1 - n) - a*n*p/(1 + b*n), p: a*n*p/(1 + b*n) - c*p*q/(1 + d*p) - m*p, q: c*p*q/(1 + d*p) - s*q}
  constants: {a: 5, b: 3, c: 0.6, d: 2, m: 0.4, s: 0.08}
  start: {n: [0.2, 1], p: [0.1, 0.8], q: [0.3, 2]}
  runs: 6
  time: [25, 151]
saturated_incidence:
  groups: [generated]
  judge: values
  system: {s: j - b*s*i/(1 + a*i**2) - m*s, i: b*s*i/(1 + a*i**2) - g*i}
  constants: {j: 1, b: 1.2, a: 0.8, m: 0.2, g: 0.7}
  start: {s: [0.5, 5], i: [0.1, 2.5]}
  runs: 6
  time: [10, 151]

# Chemistry and biochemistry
haldane_chemostat:
  groups: [generated]
  judge: values
  system: {s: d*(j - s) - a*b*s/(k + s + s**2/i), b: c*b*s/(k + s + s**2/i) - d*b}
  constants: {d: 0.3, j: 4, a: 2, c: 1.2, k: 0.8, i: 2}
  start: {s: [0.2, 7], b: [0.3, 2.5]}
  runs: 6
  time: [12, 151]
toggle_switch:
  groups: [generated]
  judge: values
  system: {u: a/(1 + v**n) - d*u, v: b/(1 + u**m) - e*v}
  constants: {a: 3, b: 2.6, n: 2.5, m: 1.7, d: 1, e: 0.9}
  start: {u: [0.1, 3], v: [0.1, 3]}
  runs: 6
  time: [8, 151]
goodwin:
  groups: [generated]
  judge: values
  system: {m: a/(1 + r**8) - b*m, p: c*m - d*p, r: e*p - f*r}
  constants: {a: 1.5, b: 0.4, c: 0.8, d: 0.5, e: 0.7, f: 0.6}
  start: {m: [0.1, 2], p: [0.1, 2], r: [0.2, 1.8]}
  runs: 6
  time: [20, 151]
lengyel_epstein:
  groups: [generated]
  judge: values
  system: {u: a - u - c*u*v/(1 + u**2), v: b*(u - u*v/(1 + u**2))}
  constants: {a: 10, b: 2.5, c: 4}
  start: {u: [0.5, 4], v: [2, 7]}
  runs: 6
  time: [8, 151]
salnikov:
  groups: [generated]
  judge: values
  system: {a: m - k*a*exp(h), h: a*exp(h) - g*h}
  constants: {m: 0.7, k: 0.6, g: 1.5}
  start: {a: [0.1, 0.6], h: [0.1, 1]}
  runs: 6
  time: [8, 151]
arrhenius_reactor:
  groups: [generated]
  judge: values
  system: {c: d*(1 - c) - k*c*exp(-e/h), h: g*(1 - h) + b*c*exp(-e/h)}
  constants: {d: 0.6, k: 25, e: 4.5, g: 0.9, b: 22}
  start: {c: [0.1, 1.3], h: [0.7, 2]}
  runs: 6
  time: [6, 151]
degn_harrison:
  groups: [generated]
  judge: values
  system: {u: b - u - u*v/(1 + q*u**2), v: a - u*v/(1 + q*u**2)}
  constants: {a: 10, b: 15, q: 0.5}
  start: {u: [1, 9], v: [15, 35]}
  runs: 6
  time: [10, 151]
langmuir_hinshelwood:
  groups: [generated]
  judge: values
  system: {a: j - d*a - k*a*b/(1 + c*a)**2, b: f - d*b - k*a*b/(1 + c*a)**2}
  constants: {j: 0.8, f: 1, d: 0.3, k: 3, c: 1.2}
  start: {a: [0.1, 4], b: [0.1, 4]}
  runs: 6
  time: [8, 151]
autoactivation:
  groups: [generated]
  judge: values
  system: {g: s + a*g**n/(k + g**n) - d*g}
  constants: {s: 0.2, a: 2, n: 3.4, k: 1.4, d: 0.7}
  start: {g: [0.05, 4]}
  runs: 6
  time: [8, 151]
s_system:
  groups: [generated]
  judge: values
  system: {p: a*q**g - b*p**h, q: c/p - d*sqrt(q)}
  constants: {a: 1.5, g: 0.7, b: 1.1, h: 1.4, c: 1.2, d: 0.9}
  start: {p: [0.3, 4], q: [0.3, 4]}
  runs: 6
  time: [6, 151]

# Neuroscience
morris_lecar:
  groups: [generated]
  judge: values
  system: {v: j - l*(v + 0.5) - k*w*(v + 0.7) - c*(1 + tanh((v + 0.01)/0.15))*(v - 1), w: f*((1 + tanh((v - 0.1)/0.145))/2 - w)}
  constants: {j: 0.1, l: 0.5, k: 2, c: 0.55, f: 0.35}
  start: {v: [-0.5, 0.4], w: [0, 0.6]}
  runs: 6
  time: [15, 151]
hopfield_pair:
  groups: [generated]
  judge: values
  system: {u: -a*u + b*tanh(u) - c*tanh(v), v: -d*v + e*tanh(u) + f*tanh(v)}
  constants: {a: 1, b: 1.8, c: 1.5, d: 0.8, e: 1.4, f: 0.7}
  start: {u: [-3, 3], v: [-3, 3]}
  runs: 6
  time: [10, 151]
rate_adaptation:
  groups: [generated]
  judge: values
  system: {r: -r + 1/(1 + exp(-w*r + g*a + h)), a: e*(r - a)}
  constants: {w: 7, g: 5, h: 1.2, e: 0.3}
  start: {r: [-0.3, 1.3], a: [-0.3, 1.3]}
  runs: 6
  time: [15, 151]
exponential_neuron:
  groups: [generated]
  judge: values
  system: {v: j - v + d*exp(v) - b*v**3 - w, w: e*v - f*w}
  constants: {j: 0.3, d: 0.8, b: 0.6, e: 0.7, f: 0.2}
  start: {v: [-2.5, 2.5], w: [-1.5, 3]}
  runs: 6
  time: [10, 151]
theta_neuron:
  groups: [generated]
  judge: values
  system: {a: 1 - cos(a) + (1 + cos(a))*s, s: j - d*s}
  constants: {j: 0.3, d: 0.4}
  start: {a: [-3, 3], s: [-1, 3]}
  runs: 6
  time: [8, 151]

# Circuits and mechanics
chua:
  groups: [generated]
  judge: values
  system: {p: a*(q - b*p + c*(Abs(p + 1) - Abs(p - 1))), q: p - q + r, r: -e*q}
  constants: {a: 9, b: 0.29, c: 0.215, e: 14}
  start: {p: [-1.5, 1.5], q: [-0.2, 0.2], r: [-1, 1]}
  runs: 6
  time: [6, 151]
colpitts:
  groups: [generated]
  judge: values
  system: {p: g*(r + 1 - exp(-q)), q: h*r, r: -k*(p + q) - d*r}
  constants: {g: 2.5, h: 2.2, k: 0.4, d: 0.7}
  start: {p: [-2, 2], q: [-1, 2], r: [-1, 1]}
  runs: 6
  time: [12, 151]
josephson:
  groups: [generated]
  judge: values
  system: {a: v, v: j - sin(a) - d*(1 + e*cos(a))*v}
  constants: {j: 0.6, d: 0.4, e: 0.6}
  start: {a: [-3, 3], v: [-2, 2]}
  runs: 6
  time: [10, 151]
diode_rlc:
  groups: [generated]
  judge: values
  system: {v: i - s*sinh(b*v), i: e - v - r*i}
  constants: {s: 0.1, b: 1.8, e: 0.4, r: 0.2}
  start: {v: [-2, 2], i: [-3, 3]}
  runs: 6
  time: [10, 151]
quadratic_drag:
  groups: [generated]
  judge: values
  system: {q: v, v: -k*q - d*v*Abs(v)}
  constants: {k: 2, d: 0.4}
  start: {q: [-2, 2], v: [-2, 2]}
  runs: 6
  time: [10, 151]
rotating_hoop:
  groups: [generated]
  judge: values
  system: {a: w, w: -d*w + sin(a)*(r*cos(a) - g)}
  constants: {d: 0.3, r: 2.2, g: 1}
  start: {a: [-3, 3], w: [-2, 2]}
  runs: 6
  time: [10, 151]
