import random

import pytest

from crawler.content.numbers import number_in

CASES = {
    1299: ["1.299,00 €", "$1,299.00", "1\u202f299,00 zł", "CHF 1’299.–", "1.299,- kr", "$1,299"],
    19.99: ["19,99€", "EUR 19.99 incl. VAT", "19€99", "$19.99$19.99", "Rs.19.99", "١٩٫٩٩ د.إ"],
    129999: ["₹1,29,999", "１２９，９９９円", "129 999 руб.", "R$ 129.999,00"],
    1234567: ["1.234.567", "1,234,567", "1 234 567"],
    0.299: ["0.299", "0,299 €", "$.299", "$0,299"],
    1234.567: ["1234.567", "1.234,567", "1,234.567", "1 234,567"],
    5: ["5", "Lamp - $5", "SKU-5", "(5 reviews)", "5 kg", "5.", "5 €/m²", "5 € / Monat"],
    -5.5: ["-5.5", "−5,50 €", "-$5.50", "$-5.50"],
    0: ["0,00 €", "$0"],
    None: [
        *("1.299", "1,299", "1.299 €", "1,299 €", "R$ 5,799", "$3.459", "", "Free", "€"),
        *(
            "$10 - $20",
            "10–20 €",
            "4.5 out of 5",
            "1.2.2020",
            "12,34,5",
            "1.2k",
            "2 Mio. €",
            "3万円",
        ),
        *("1,234.567,8", "12345678901234567890", "10 € 20 €", "9" * 400, "1" + "0" * 400),
    ],
}


@pytest.mark.parametrize("number", CASES)
def test_a_number_is_read_only_if_it_has_one_reading(number):
    assert {text: number_in(text) for text in CASES[number]} == dict.fromkeys(CASES[number], number)


def test_a_named_decimal_mark_settles_it():
    assert [number_in("1.299 €", mark) for mark in ",."] == [1299, 1.299]
    assert [number_in("$1,299", mark) for mark in ",."] == [1.299, 1299]
    assert [number_in("19.99", mark) for mark in ",."] == [None, 19.99]


def test_any_price_with_cents_comes_back():
    chance = random.Random(1)
    for _ in range(2000):
        cents = chance.randrange(10 ** chance.randint(1, 12))
        group, mark = chance.choice([",.", ".,", "\xa0,", "'.", ("", "."), ("", ",")])
        whole = f"{cents // 100:,}".replace(",", group)
        form = chance.choice(["${}", "{} €", "kr. {}", "Now only {}!", "R$ {}"])
        assert number_in(form.format(f"{whole}{mark}{cents % 100:02}")) == cents / 100
