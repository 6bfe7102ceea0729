equations: ["n_next = r*n*(1 - n(t - 1)) + noise(0.1)", "m_next = n_next + m"]
