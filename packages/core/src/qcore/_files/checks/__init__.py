"""What must hold before a file's contents may reach generated Python or a kernel."""
