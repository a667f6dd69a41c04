"""The paper's method: generators that learn from the four-term loss alone."""
