from pathlib import Path

import pytest

import brainpy


@pytest.fixture
def command(cli):
    """`command(keys, network=..., data=...)` runs one command on the model `m` and the CTF text in `d.ctf`."""

    def run(keys, *, network=None, data=None, streams="x = { dim = 3 ; format = dense }", status=0):
        if network:
            brainpy.build(network).save("m")
        reader = ""
        if data is not None:
            Path("d.ctf").write_text(data, encoding="utf-8")
            reader = f"reader = {{ readerType = CNTKTextFormatReader ; file = d.ctf ; input = {{ {streams} }} }}"
        Path("c.cntk").write_text(f"command = Do\nmodelPath = m\nDo = {{\n{keys}\n{reader}\n}}\n", encoding="utf-8")
        outcome = cli("configFile=c.cntk")
        assert outcome.status == status, outcome.log
        return outcome.log

    return run
