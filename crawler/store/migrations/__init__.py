"""From the formats of earlier releases to today's."""
