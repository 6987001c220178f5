"""What users get: a Result, its tables, figures and file. It never imports the kernel."""
