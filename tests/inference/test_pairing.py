import pytest

pytest.importorskip("pandas")

from sed_aug.inference.pairing import paired


@pytest.mark.parametrize(
    ("names", "others", "expected"),
    [
        ("a.wav a.flac", "a.flac a.wav", "a.wav=a.wav a.flac=a.flac"),
        (
            "Y_0.000_10.000.wav ./b.WAV",
            "Y_0.000_10.000 b",
            "Y_0.000_10.000.wav=Y_0.000_10.000 ./b.WAV=b",
        ),
        ("a.wav", "site/a.flac", "a.wav=site/a.flac"),
        ("audio/x/a.wav audio\\y\\a.wav", "y/a x/a", "audio/x/a.wav=x/a audio\\y\\a.wav=y/a"),
        ("\xe9t\xe9.wav", "e\u0301te\u0301.wav", "\xe9t\xe9.wav=e\u0301te\u0301.wav"),
        ("a.wav", "x/a.wav y/a.wav", ""),
        ("x/a.wav", "y/a.wav", ""),
        ("a.wav a.flac", "a", ""),
        ("take.1", "take.2", ""),
    ],
)
def test_clips_are_paired_only_beyond_doubt(names, others, expected):
    assert paired(names.split(), others.split()) == dict(p.split("=") for p in expected.split())
