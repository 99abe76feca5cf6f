import msgpack
import pytest

import pixvox as pv
from pixvox import fields


def test_a_bad_device_is_not_blamed_on_the_file(tmp_path):
    model = {"encoding": fields.Identity(), "network": fields.MLP(n_neurons=16, n_hidden_layers=1)}
    params = fields.Field(3, 1, device="cpu", **model).get_params().numpy()
    root = {member: component.to_json() for member, component in model.items()}
    root["snapshot"] = {
        "version": 1,
        "mode": "sdf",
        "n_params": len(params),
        "params_binary": params.tobytes(),
    }
    path = tmp_path / "shape.msgpack"
    path.write_bytes(msgpack.packb(root))

    assert fields.load_instant_ngp(path, device="cpu").mode == "sdf"
    with pytest.raises(pv.ArgumentError, match="device is 'gpu'"):
        fields.load_instant_ngp(path, device="gpu")
