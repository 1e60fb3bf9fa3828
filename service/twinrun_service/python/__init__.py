"""twinrun for a Python program: what is behind `import twinrun`, and the pytest fixture."""
