"""Which values count as secrets, and how they are masked."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from octomind_acp.core.redaction import MARKER, Redactor, Secret
from octomind_acp.host.credentials import judge, secrets_in
from octomind_acp.host.environment import child_environment

ORDINARY = """
PARTITION_KEY=organization_id
SORT_KEY=created_at_desc
CACHE_KEY=user_profiles_v2
S3_KEY=uploads/2024/report.csv
TOKEN_URL=https://login.example.com/oauth2/v2.0/token
KEY_FILE=config/x.pem
PRIVATE_KEY=certs/server.key
GOOGLE_APPLICATION_CREDENTIALS=/home/ann/keys/proj-8f3a9c1b2d4e.json
SSH_AUTH_SOCK=/tmp/ssh-XXa8Kd92Lq/agent.1234
SECRET_NAME=prod-database
KMS_KEY_ID=1234abcd-12ab-34cd-56ef-1234567890ab
API_KEY_HEADER=X-Internal-Api-Key
PASSWORD_RESET_SUBJECT=Reset your password
PASSWORD_HASHER=Argon2PasswordHasher
TOKEN_TYPE=refresh_token
MAX_TOKENS=4096
TOKEN_EXPIRY=604800000ms
KEY_ALGORITHM=secp256k1
JWT_CURVE=prime256v1
USE_TOKEN=true
JWT_SECRET=changeme
JWT_SECRET=change-me-in-production
API_KEY=your-api-key-here
API_KEY=sk-xxxxxxxxxxxxxxxxxxxxxxxx
API_KEY=<paste it>
API_KEY=${OTHER_KEY}
DB_PASSWORD=postgres
DATABASE_URL=postgres://postgres:postgres@localhost/app
DATABASE_URL=postgres://shop:shop@localhost/shop
REMOTE=ssh://git@example.com/app.git
COMMIT=37b61ad4c1f09e8d7a6b5c4d3e2f1a0b9c8d7e6f
"""
STRONG = """
GITHUB_TOKEN=ghp_madeUpToken0123456789abcdefghij0123
ANY_NAME=ghp_madeUpToken0123456789abcdefghij0123
AWS_SECRET_ACCESS_KEY=wJalrXUtnFEMI/K7MDENG/bPxRfiCYzq8Lm2Vt0a
AWS_SECRET_ACCESS_KEY=/Jalr+UtnFEMI/K7MDENG/bPxRfiCYzq8Lm2Vt0a
MAPS_KEY=9f86d081884c7d659a2feaa0c55ad015
VAULT_SECRET_ID=1234abcd-12ab-34cd-56ef-1234567890ab
SECRET_KEY_BASE=k3j4h5g6f7d8s9a0
clientSecret=Zx8Qw2Er7Ty1
GITHUB_TOKEN=ghp_madeupmadeupmadeupmadeup
PAYMENTS_SECRET_KEY=sk_live_abcdefghijklmnop
STRIPE_SK=sk_test_51Zx8Qw2Er7Ty1Ui3Op5As
SESSION_COOKIE=Zx8Qw2Er7Ty1Ui3Op5As
DB_PASSWORD=Correct_Horse_9
DB_PASSWORD=my$ecret#pass
API_TOKEN=heron-secret-7
PGPASSWORD=Summer2024!
DB_PASS=Tr0ub4dor&3
SMTP_PASSWORD=MyPassword123
SMTP_PASSWORD=hunter2hunter2
SMTP_PASSWORD=supersecretpassword
BACKUP_PASSPHRASE=correct horse battery staple
BACKUP_PASSPHRASE=correct-horse-battery-staple
"""
# A project may have written these to hide the same text elsewhere.
WEAK_IN_A_PROJECT = """
DB_PASSWORD=sunflower
A_SECRET=organization_id
A_TOKEN=AssistantMessage
A_TOKEN=Float32Array
A_PASSWORD=subprocess.check_output
A_PASSWORD=do not delete the database
A_PASSWORD=12345678
"""


def table(text):
    return [line.split("=", 1) for line in text.strip().splitlines()]


@pytest.mark.parametrize(("name", "value"), table(ORDINARY))
def test_an_ordinary_value_is_neither_masked_nor_withheld(name, value):
    env = {name: value, "COPY": f"see {value}"}

    assert secrets_in(name, value) == secrets_in(name, value, own=False) == set()
    assert child_environment(env, env, (), ()) == env


@pytest.mark.parametrize(("name", "value"), table(STRONG))
def test_a_secret_is_masked_anywhere(name, value):
    assert (judge(name, value), judge(name, value, own=False)) == ("strong", "strong")
    assert Redactor(secrets_in(name, value, own=False))(f"got {value}.") == f"got {MARKER}."


@pytest.mark.parametrize(("name", "value"), table(WEAK_IN_A_PROJECT))
def test_a_secret_made_of_words_is_masked_only_after_its_name(name, value):
    redact = Redactor(secrets_in(name, value, own=False))

    assert redact(f"{name}={value} and {value}") == f"{name}={MARKER} and {value}"
    assert redact(f"{name}: {value} { ({name: value}) }") == f"{name}: {MARKER} { ({name: MARKER}) }"


@pytest.mark.parametrize(
    ("value", "secret"),
    [
        ("postgres://app:sunflower@db/app", "sunflower"),
        ("http://ann:p%40ss-W0rd@proxy:8080", "p%40ss-W0rd"),
        ("redis://:Zx8Qw2Er7Ty1@cache", "Zx8Qw2Er7Ty1"),
        ("https://9f86d081884c7d659a2f@sentry.example.com/7", "9f86d081884c7d659a2f"),
        ("jdbc:postgresql://db/app?user=app&password=sunflower", "sunflower"),
        ("app:sunflower@tcp(db:3306)/app", "sunflower"),
        ("Authorization=Bearer Zx8Qw2Er7Ty1", "Zx8Qw2Er7Ty1"),
        ("X-Team: shop\nX-Api-Key: Zx8Qw2Er7Ty1", "Zx8Qw2Er7Ty1"),
        ('{"project_id": "shop", "private_key": "Zx8Qw2Er7Ty1"}', "Zx8Qw2Er7Ty1"),
        ("Server=db;User Id=app;Password=Summer2024!;", "Summer2024!"),
    ],
)
def test_only_the_secret_part_of_an_address_is_masked(value, secret):
    assert Redactor(secrets_in("ADDRESS", value, own=False))(value) == value.replace(secret, MARKER)


def streamed(redact, pieces):
    """Redact a text that comes in pieces, as a command's output does."""
    shown = held = ""
    for piece in pieces:
        ready, held = redact.split(held + piece)
        shown += ready
    return shown + held


@given(st.lists(st.sampled_from(["sk-", "0123456789", "sk-0123456789", "s", " "])))
def test_a_key_that_lies_across_pieces_is_redacted(pieces):
    assert streamed(Redactor(["sk-0123456789"]), pieces) == "".join(pieces).replace("sk-0123456789", MARKER)


@given(st.text('n"\\u01b\n\x1bQ', max_size=12), st.integers(0, 40), st.integers(0, 40))
def test_json_stays_readable_whatever_a_project_names_and_however_it_is_cut(before, start, cut):
    line = json.dumps({"text": f"{before}Zx8Qw2Er7Ty1", "next": 1})
    redact = Redactor(secrets_in("A_TOKEN", line[start % line.index("Zx8") : line.index("Ty1") + 3], own=False))

    assert json.loads(redact(line))["next"] == 1
    assert streamed(redact, [line[:cut], line[cut:]]) == redact(line)


def test_a_labelled_secret_is_masked_across_pieces():
    redact = Redactor([Secret("sunflower", "PASS=")])

    assert streamed(redact, "é PASS=sunflower é") == f"é PASS={MARKER} é"
