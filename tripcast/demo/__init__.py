"""The whole product on synthetic data: `run` starts the components, and `scenario` drives them."""
