from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests/fixtures"
# Public test files lie beside the clone. The tests that use them skip without them.
PUBLIC = ROOT.parent / "shared/conformance"
