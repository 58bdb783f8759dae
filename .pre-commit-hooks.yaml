- id: check-links
  name: check links
  description: Find broken links and anchors in the repository's Markdown and HTML, without the network.
  entry: crawler check --offline
  language: python
  # Renaming a file or a heading breaks links in files that the commit does not touch.
  args: ["."]
  pass_filenames: false
  always_run: true
