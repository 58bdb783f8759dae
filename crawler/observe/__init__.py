"""What a crawl shows of itself while it runs."""
