"""Case files, tables, result files and exports."""
