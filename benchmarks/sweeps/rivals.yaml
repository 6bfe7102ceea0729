# The closed form against every suitable neural model, on each kind of system. Allow it ten minutes of one core.
#     eqfind sweep benchmarks/sweeps/rivals.yaml -o rivals && benchmarks/sweeps/rivals_table.py rivals
format: 1
title: The closed form against every suitable model
noise: 0.01
methods: [auto]
seeds: 7
limit: 90
systems:
  - name: ODE
    model: q_t = v; v_t = -9.81*sin(q) - 0.25*v
    domain: t=0:8:161
    start: q=1:2.6,v=-1:1
    runs: 5
    neural: [plain, autodiff, pinn, direct, residual, euler, multistep, node, hamiltonian, lagrangian, potential, bayesian-node]
  - name: Inputs
    model: driven-oscillator
    domain: t=0:30:301
    runs: 4
    neural: [residual, node, state-space, ncde, ct-rnn, bayesian-node]
  - name: Chaos
    model: lorenz
    domain: t=0:12:801
    neural: [residual, node, bayesian-node]
  - name: Hidden state
    model: prey_t = prey - 0.5*prey*predator; predator_t = 0.4*prey*predator - 0.8*predator
    domain: t=0:25:201
    start: prey=1:4,predator=1:3
    runs: 6
    fields: prey
    neural: [residual, node, latent-node, ct-rnn, deep-markov]
  - name: Process noise
    model: q_t = q - q**3 + noise(0.6)
    domain: t=0:100:1001
    start: q=-1:1
    runs: 5
    neural: [node, bayesian-node, deep-markov, neural-sde]
  - name: Delay
    model: n_t = 0.9*n*(1 - n(t - 2))
    domain: t=0:60:401
    start: n=0.3:1.5
    runs: 3
    neural: [node, latent-node, ct-rnn, deep-markov]
  - name: Map
    model: a_next = 1 - 1.4*a**2 + b; b_next = 0.3*a
    domain: t=0:11:12
    start: a=-0.5:0.5,b=-0.2:0.2
    runs: 40
    noise: 0.001
    neural: [direct, residual, deep-markov]
  - name: No short form
    model: q_t = v; v_t = -q - 0.5*tanh(4*v)*exp(-q**2) + 0.4*sin(3*q*v)/(1 + v**2) + 0.3*erf(q + 2*v)*cos(2*q)
    domain: t=0:12:161
    start: q=-2:2,v=-2:2
    runs: 10
    neural: [residual, node, bayesian-node]
  - name: Graph
    model: u_t = u - u**3 + 0.3*neighbors(sin(u_j - u))
    graph: rivals-edges.csv
    domain: t=0:3:61
    start: u=-2:2
    runs: 5
    neural: [node, graph]
  - name: Linear PDE
    model: advection-diffusion-1d
    domain: t=0:4:61,x=0:2*pi:64
    neural: [plain, autodiff, pinn, hidden, stencil, md-rnn]
  - name: Reaction-diffusion
    model: fitzhugh-nagumo-1d
    domain: t=0:30:101,x=0:48:96
    neural: [plain, pinn, stencil, md-rnn]
  - name: Incompressible flow
    model: u_t = -u*u_x - v*u_y - p_x + 0.05*(u_xx + u_yy); v_t = -u*v_x - v*v_y - p_y + 0.05*(v_xx + v_yy); 0 = u_x + v_y
    domain: t=0:4:41,x=0:2*pi:32,y=0:2*pi:32
    start: u=waves2,v=waves2
    neural: [plain, stencil, md-rnn, clifford]
