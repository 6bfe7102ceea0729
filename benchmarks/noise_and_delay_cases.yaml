# Further maps, delay equations and SDEs, in the format of suite/cases.yaml:
#     suite/score.py --cases benchmarks/noise_and_delay_cases.yaml

cubic_map:
  groups: [discrete]
  discrete: true
  system: {z: a*z - b*z**3}
  constants: {a: 2.6, b: 1}
  start: {z: [0.2, 0.9]}
  runs: 2
  time: [149, 150]
lozi_map:
  groups: [discrete]
  discrete: true
  system: {p: 1 - a*Abs(p) + q, q: b*p}
  constants: {a: 1.55, b: 0.4}
  start: {p: [0, 0.2], q: [0, 0.1]}
  runs: 3
  time: [99, 100]
sine_map:
  groups: [discrete]
  discrete: true
  judge: values
  system: {z: a*sin(b*z)}
  constants: {a: 0.92, b: 3.1}
  start: {z: [0.1, 0.4]}
  runs: 4
  time: [79, 80]
gauss_map:
  groups: [discrete]
  discrete: true
  judge: values
  system: {z: exp(-a*z**2) - b}
  constants: {a: 6.2, b: 0.5}
  start: {z: [-0.5, 0.5]}
  runs: 5
  time: [59, 60]
discrete_predation:
  groups: [discrete]
  discrete: true
  system: {p: a*p - b*p**2 - c*p*q, q: d*p*q}
  constants: {a: 2.7, b: 2.7, c: 1, d: 3.2}
  start: {p: [0.25, 0.45], q: [0.4, 0.8]}
  runs: 4
  time: [79, 80]
beverton_holt:
  groups: [discrete]
  discrete: true
  judge: values
  system: {n: r*n/(1 + k*n**4)}
  constants: {r: 4.5, k: 0.8}
  start: {n: [0.1, 2]}
  runs: 5
  time: [59, 60]

delayed_oscillator:
  groups: [delay]
  system: {temp: a*temp - b*temp**3 - c*temp_lag}
  lags: {temp: tau}
  constants: {a: 1, b: 1, c: 0.85, tau: 4}
  start: {temp: [0.2, 1]}
  runs: 2
  time: [60, 1201]
ikeda:
  groups: [delay]
  system: {z: -a*z + m*sin(z_lag)}
  lags: {z: tau}
  constants: {a: 1, m: 4, tau: 2}
  start: {z: [0.5, 1.5]}
  time: [100, 2001]
blowflies:
  groups: [delay]
  judge: values
  system: {n: p*n_lag*exp(-k*n_lag) - d*n}
  lags: {n: tau}
  constants: {p: 8, k: 0.01, d: 0.3, tau: 14}
  start: {n: [50, 200]}
  time: [400, 801]
delayed_predation:
  groups: [delay]
  system: {p: a*p - e*p**2 - b*p*q, q: c*q*p_lag - d*q}
  lags: {p: tau}
  constants: {a: 1, e: 0.2, b: 0.5, c: 0.4, d: 0.6, tau: 0.7}
  start: {p: [0.5, 4], q: [0.3, 2]}
  runs: 3
  time: [40, 401]
two_lags:
  groups: [delay]
  system: {p: -a*p - b*q_lag, q: c*p_lag - d*q - e*q**3}
  lags: {p: tau, q: sigma}
  constants: {a: 0.5, b: 1.5, c: 1.2, d: 0.3, e: 0.4, tau: 0.8, sigma: 1.9}
  start: {p: [-1, 1], q: [0.2, 1]}
  runs: 3
  time: [40, 801]
delayed_drive:
  groups: [delay]
  system: {q: v, v: -a*q - d*v + g*(sin(0.7*(t - tau)) + cos(1.9*(t - tau))*sin(0.23*(t - tau)))}
  derived: {force: sin(0.7*t) + cos(1.9*t)*sin(0.23*t)}
  truth: {q_t: v, v_t: -a*q - d*v + g*force_lag}
  lags: {force: tau}
  constants: {a: 2, d: 0.4, g: 1.5, tau: 0.6}
  start: {q: [-1, 1], v: [-1, 1]}
  time: [80, 1601]
  args: [--input, force]

ornstein_uhlenbeck:
  groups: [stochastic]
  system: {z: m - k*z}
  diffusion: {z: s}
  constants: {m: 30, k: 1.5, s: 2}
  start: {z: [18, 22]}
  time: [200, 4001]
  substeps: 2
stochastic_logistic:
  groups: [stochastic]
  system: {n: r*n - k*n**2}
  diffusion: {n: s*n}
  constants: {r: 1, k: 0.02, s: 0.45}
  start: {n: [5, 20]}
  runs: 2
  time: [250, 5001]
  substeps: 3
stochastic_van_der_pol:
  groups: [stochastic]
  system: {q: v, v: m*v - m*q**2*v - a*q}
  diffusion: {v: s}
  constants: {m: 1, a: 1, s: 0.5}
  start: {q: [-1, 1], v: [-1, 1]}
  time: [200, 4001]
  substeps: 3
stochastic_hopf:
  groups: [stochastic]
  system: {p: m*p - w*q - p**3 - p*q**2, q: w*p + m*q - q**3 - q*p**2}
  diffusion: {p: s, q: s}
  constants: {m: 1, w: 2, s: 0.4}
  start: {p: [-1, 1], q: [-1, 1]}
  time: [500, 10001]
  substeps: 2
pearson_diffusion:
  groups: [stochastic]
  system: {z: -k*z}
  diffusion: {z: sqrt(a + b*z**2)}
  constants: {k: 1, a: 0.3, b: 0.35}
  start: {z: [-1, 1]}
  time: [400, 8001]
  substeps: 3
saturating_drift:
  groups: [stochastic]
  system: {z: a*tanh(z) - k*z}
  diffusion: {z: s}
  constants: {a: 4, k: 1, s: 2.2}
  start: {z: [-1, 1]}
  time: [600, 12001]
  substeps: 2
