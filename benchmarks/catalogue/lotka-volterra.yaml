format: 1
about: Predators and their prey
equations:
  - prey_t = a*prey - b*prey*predator
  - predator_t = d*prey*predator - c*predator
constants: {a: 0.55, b: 0.028, c: 0.84, d: 0.026}
domain: {t: [0, 40, 401]}
start: {prey: [20, 40], predator: [3, 6]}
