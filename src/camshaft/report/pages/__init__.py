"""The pages of a build and of an ECU. Each module gives some of their sections."""
