max_iterations: 200
prompt:
  system_message: |
    You are an expert in geometry and numerical optimisation. Place 26 circles inside the unit
    square, with no overlap, so that the sum of their radii is as large as possible. pack() returns
    them as (x, y, radius). The check is exact, with no tolerance. The best known sum is about
    2.63598. NumPy and SciPy are installed, and a program has 60 seconds.
evaluator:
  timeout: 60
