import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawler.model.secrets import mask_secrets
from crawler.model.urls import readable

SECRET = """token access_token accessToken apikey api-key API_KEY client_secret secret_key password
    user%5Bpassword%5D user[passwd] pwd pass password2 sig Signature X-Amz-Signature X-Amz-Credential
    X-Amz-Security-Token auth jwt hmac PHPSESSID jsessionid session_id __token__ authorization_code"""
HARMLESS = """author keyword keywords passage passenger design signal compass monkey zip_code barcode
    token_type pageToken next_page_token X-Amz-SignedHeaders Key-Pair-Id session_date authority"""


@pytest.mark.parametrize("name", SECRET.split())
@pytest.mark.parametrize("start", ["?", "?a=1&", ";", "#", "?next=http://b/?"])
def test_a_secret_is_masked(start, name):
    assert (
        mask_secrets(f"at http://a/{start}{name}=abc&b=2 .")
        == f"at http://a/{start}{name}=***&b=2 ."
    )


@pytest.mark.parametrize("name", HARMLESS.split())
def test_other_values_stay(name):
    assert mask_secrets(url := f"http://a/?{name}=Ab3dEf6hIj9kLm2nOp") == url


@pytest.mark.parametrize("name", ["key", "code", "Policy", "session", "sid"])
def test_where_the_name_leaves_a_doubt_the_value_decides(name):
    values = ["US", "42", "created_at", "AIzaSyB4x9", "d41d8cd98f00b204"]
    shown = [mask_secrets(f"?{name}={value}").partition("=")[2] for value in values]
    assert shown == ["US", "42", "created_at", "***", "***"]


@given(st.lists(st.sampled_from(["?", "&", "=", "token", "key", "a", "1", " ", "#", "@", "://"])))
def test_masking_twice_changes_nothing_more(parts):
    assert mask_secrets(once := mask_secrets("".join(parts))) == once


def test_a_url_is_shown_in_its_letters_but_not_with_those_that_mislead():
    url = "https://xn--mnchen-3ya.test/caf%C3%A9%20%2F/%E2%80%AE/%FF"
    assert readable(url) == "https://münchen.test/café%20%2F/%E2%80%AE/%FF"
