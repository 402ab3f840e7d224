"""What clients got, over time. Only time moves it: no plan, intent or restart does."""
