"""Which action caused a finding."""
