# Small files with their expected results. Score them with: benchmarks/suite/files.py --folder tests/inputs
# The keys are those of benchmarks/README.md, and:
#   or_error         a refusal (exit status 1) passes too, if its message matches this pattern
#   or_unidentified  any verdict but "identified" passes too
#   no_equation      the verdict must be "none"            not_states  columns that must get no equation
comsol.txt: {within: 0.02, extra: 0, T_t: {T_xx: 0.02}}
heating.csv: {within: 0.02, extra: 0, T_t: {"1": 24, T: -0.3}}
tracker.csv: {within: 0.05, extra: 0, x_tt: {x: -4.01, x_t: -0.2}}
idle_channel.csv: {within: 0.05, extra: 0, x_tt: {x: -4.01, x_t: -0.2}}
loggerpro_latest.csv: {within: 0.05, extra: 0, Position_tt: {Position: -4.01, Position_t: -0.2}}
loggerpro_derived.csv: {within: 0.05, extra: 0, or_error: --fields, Position_tt: {Position: -4.01, Position_t: -0.2}}
thousands_point.csv: {within: 0.02, extra: 0, or_error: --decimal, Zellen_t: {Zellen: 0.06}}
table.csv.gz: {within: 0.05, extra: 0, Length_tt: {Length: -4.01, Length_t: -0.2}}
multi_x.lvm: {within: 0.1, extra: 0, args: [--fields, V0], V0_tt: {V0: -4.01, V0_t: -0.2}}
no_x.lvm: {within: 0.1, extra: 0, args: [--fields, V0], or_error: --sample-interval, V0_tt: {V0: -4.01, V0_t: -0.2}}
oscilloscope.csv: {}
waveform_export.csv: {within: 0.02, extra: 0, probe_tt: {probe: -2.258e+6, probe_t: -180}}
year_month_day.csv: {within: 0.03, extra: 0, n_t: {n: -0.025}}
monthly_basic.csv: {within: 0.02, extra: 0, u_t: {u: -0.000657}}
decimal_minutes.csv: {within: 0.02, extra: 0, or_error: line \d, u_t: {u: -0.000667}}
basic_stamp.csv: {within: 0.02, extra: 0, u_t: {u: -5.556e-6}}
row_names.csv: {within: 0.02, extra: 0, not_states: [rownames], conc_t: {conc: -0.4}}
point_release.csv: {within: 0.05, extra: 0, or_unidentified: true, c_t: {c_xx: 0.3}}
diffusion_couple.csv: {within: 0.05, extra: 0, or_unidentified: true, c_t: {c_xx: 0.3}}
rossler_bursts.csv: {within: 0.1, extra: 0, z_t: {"1": 0.2, z: -5.7, x*z: 1}}
chain_20.csv: {within: 0.2, extra: 0, x1_t: {x1: -0.02, x2: 2}}
random_walks.csv: {no_equation: true}
