"""The OpenAI API in front of the workers: text in and out, admission, routing and measurement. It never loads torch."""
