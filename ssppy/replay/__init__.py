"""R's random stream and R's recipes, defects included."""
