format: 1
about: A spring with an input; discover it with --input force
equations:
  - q_t = v
  - v_t = -d*v - a*q - b*q**3 + g*force
constants: {d: 0.3, a: 1, b: 0.5, g: 0.9}
domain: {t: [0, 60, 2001]}
start: {q: [-1, 1], v: [-1, 1]}
drive: {force: sin(1.3*t + 6*random) + cos(0.47*t + sin(0.9*t))}
