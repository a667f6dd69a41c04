"""The adapters to Ray, which nothing else imports."""
