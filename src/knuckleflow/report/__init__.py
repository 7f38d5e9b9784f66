"""Result tables for the terminal and for the report page."""
