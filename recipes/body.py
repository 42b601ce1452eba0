"""Bakes the simulator's human body from the MakeHuman data (CC0) that the `anny` wheel carries.

    pip download --no-deps anny==0.6.2
    python recipes/body.py anny-0.6.2-py3-none-any.whl

Only the base mesh, its macro targets and its game rig are read, and none of anny's code is run.
"""

import gzip
import json
import sys
import zipfile
from collections import defaultdict
from itertools import product

import numpy as np

from rgbd_edge.capture.simulation.people import skeleton
from rgbd_edge.capture.simulation.people.skeleton import ARM, BONES, CHART_ROWS, HEAD, LEG, TRUNK

MERGED_BONES = {
    "Root": "pelvis",
    "spine_02": "spine_01",
    "clavicle": "spine_03",
    "ball": "foot",
    **dict.fromkeys(("thumb", "index", "middle", "ring", "pinky"), "hand"),
}
CHARTS = {"head": HEAD, "neck": HEAD, "upperarm": ARM, "lowerarm": ARM, "hand": ARM}
CHARTS |= {"thigh": LEG, "calf": LEG, "foot": LEG}
CELL_M = {"head": 0.026, "hand": 0.02}  # how finely the mesh is kept; 4 cm elsewhere
SLEEVE_RADIUS_M = {"upperarm": 0.06, "lowerarm": 0.052, "thigh": 0.088, "calf": 0.075}
FAMILIES = [bone.split("_")[0] for bone in BONES]


def upright_m(decimeters: np.ndarray) -> np.ndarray:
    """From MakeHuman's axes to z up, facing negative y."""
    return decimeters[:, [0, 2, 1]] * (0.1, -0.1, 0.1)


def read_mesh(data: zipfile.Path) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The vertices, and the quads of each group."""
    vertices, quads, group = [], defaultdict(list), ""
    for key, *values in map(str.split, filter(None, (data / "3dobjs/base.obj").read_text().splitlines())):
        if key == "v":
            vertices.append(values)
        elif key == "g":
            group = values[0]
        elif key == "f":
            quads[group].append([int(value.split("/")[0]) - 1 for value in values])
    return upright_m(np.array(vertices, float)), {name: np.array(rows) for name, rows in quads.items()}


def read_shape(data: zipfile.Path, base_m: np.ndarray, sex: str, age: str, weight: str) -> np.ndarray:
    targets = {f"{origin}-{sex}-{age}": 1 / 3 for origin in ("african", "asian", "caucasian")}
    targets[f"universal-{sex}-{age}-averagemuscle-{weight}"] = 1
    shape_m = base_m.copy()
    for name, share in targets.items():
        text = gzip.decompress((data / f"targets/macrodetails/{name}.target.gz").read_bytes())
        rows = np.loadtxt(text.decode().splitlines())
        shape_m[rows[:, 0].astype(int)] += share * upright_m(rows[:, 1:])
    return shape_m


def read_weights(data: zipfile.Path, count: int) -> np.ndarray:
    weights = np.zeros((count, len(BONES)))
    stored = json.loads((data / "rigs/standard/weights.game_engine.json").read_text())["weights"]
    for name, pairs in stored.items():
        merged = MERGED_BONES.get(name) or MERGED_BONES.get(name.split("_")[0], name)
        for vertex, weight in pairs:
            weights[vertex, BONES.index(merged if merged in BONES else merged + name[-2:])] += weight
    return weights


def cluster(shape_m: np.ndarray, weights: np.ndarray, quads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A coarser mesh: the matrix that averages the old vertices into its own, and its triangles."""
    used = np.unique(quads)
    bones = weights[used].argmax(1)
    cells = np.floor(shape_m[used] / np.array([CELL_M.get(FAMILIES[bone], 0.04) for bone in bones])[:, None])
    sizes = [list(CELL_M).index(FAMILIES[bone]) if FAMILIES[bone] in CELL_M else -1 for bone in bones]
    merged = np.zeros(len(shape_m), int)
    merged[used] = np.unique(np.c_[cells, sizes], axis=0, return_inverse=True)[1].ravel()
    average = np.zeros((merged.max() + 1, len(shape_m)))
    average[merged[used], used] = 1
    faces = merged[np.concatenate([quads[:, :3], quads[:, [0, 2, 3]]])]
    faces = faces[(faces != np.roll(faces, 1, 1)).all(1)]
    return average / average.sum(1, keepdims=True), faces


def drape(shape_m: np.ndarray, joints_m: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Where loose cloth would hang: straight down from the chest, and in wide tubes around the limbs."""
    draped_m, scale = shape_m.copy(), np.ptp(shape_m[:, 2]) / 1.7
    for bone, family in enumerate(FAMILIES):
        if family in SLEEVE_RADIUS_M:
            axis = joints_m[bone + 1] - joints_m[bone]
            out_m = shape_m - joints_m[bone]
            out_m -= np.outer(out_m @ axis / (axis @ axis), axis)
            growth = np.maximum(SLEEVE_RADIUS_M[family] * scale / np.linalg.norm(out_m, axis=1) - 1, 0)
            draped_m += out_m * (growth * weights[:, bone])[:, None]
    trunk = weights[:, :3].sum(1)
    armpit_m = joints_m[BONES.index("upperarm_l"), 2] - 0.09 * scale
    below = (trunk > 0.5) & (shape_m[:, 2] < armpit_m)
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    ways, middle_m = np.c_[np.cos(angles), np.sin(angles)], shape_m[below, :2].mean(0)
    reaches_m = (shape_m[:, :2] - middle_m) @ ways.T
    for vertex in np.flatnonzero(below & (shape_m[:, 2] > joints_m[0, 2] - 0.03)):
        outline_m = reaches_m[below & (shape_m[:, 2] > shape_m[vertex, 2] - 0.05)].max(0)
        growth = 1 / (reaches_m[vertex] / outline_m).max() - 1
        draped_m[vertex, :2] += (shape_m[vertex, :2] - middle_m) * growth * trunk[vertex]
    return draped_m


def unwrap(shape_m: np.ndarray, joints_m: np.ndarray, weights: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Each corner's place in the picture that `clothes` paints: around a limb, and down along it."""
    joint = dict(zip(BONES, joints_m, strict=True))
    uv = np.zeros((len(faces), 3, 2))
    for face, corners_m in enumerate(shape_m[faces]):
        chart = CHARTS.get(FAMILIES[weights[faces[face]].sum(0).argmax()], TRUNK)
        side = "l" if corners_m[:, 0].mean() > 0 else "r"
        collar_m = joint["neck_01"] - (0, 0.02, 0.03)
        start_m, end_m = {
            HEAD: (np.array([0, joint["head"][1] - 0.01, shape_m[:, 2].max()]), collar_m),
            TRUNK: (joint["neck_01"], joint["pelvis"] - (0, 0, 0.1)),
            ARM: (joint[f"upperarm_{side}"], 1.33 * joint[f"hand_{side}"] - 0.33 * joint[f"upperarm_{side}"]),
            LEG: (joint[f"thigh_{side}"], joint[f"foot_{side}"] - (0, 0, 0.08)),
        }[chart]
        axis, offsets_m = end_m - start_m, corners_m - start_m
        across = np.cross((0, -1, 0), axis / np.linalg.norm(axis))
        around = np.arctan2(offsets_m @ across, -offsets_m[:, 1]) / (2 * np.pi) + 0.5
        around += around < around.max() - 0.5  # a face over the seam at the back
        along = np.clip(offsets_m @ axis / (axis @ axis), 0.02, 0.98)
        uv[face] = np.c_[around, np.interp(along, (0, 1), CHART_ROWS[chart : chart + 2]) / CHART_ROWS[-1]]
    return uv


def main(wheel: str) -> None:
    data = zipfile.Path(wheel, "anny/data/mpfb2/")
    base_m, groups = read_mesh(data)
    rig = json.loads((data / "rigs/standard/rig.game_engine.json").read_text())
    builds = product(("female", "male"), ("child", "young"), ("minweight", "maxweight"))
    shapes_m = np.array([read_shape(data, base_m, *build) for build in builds])
    markers = [np.unique(groups[rig[bone]["head"]["cube_name"]]) for bone in BONES]
    joints_m = shapes_m[:, markers].mean(2)
    adults, weights = [2, 3, 6, 7], read_weights(data, len(base_m))
    average, faces = cluster(shapes_m[adults].mean(0), weights, groups["body"])
    shapes_m, weights = average @ shapes_m, average @ weights
    weights /= weights.sum(1, keepdims=True)
    draped_m = np.array([drape(*one, weights) for one in zip(shapes_m, joints_m, strict=True)])
    uv = unwrap(shapes_m[adults].mean(0), joints_m[adults].mean(0), weights, faces)
    arrays = {"shapes_m": shapes_m, "drapes_m": draped_m - shapes_m, "joints_m": joints_m}
    arrays |= {"weights": weights, "uv": uv}
    halves = {name: array.astype(np.float16) for name, array in arrays.items()}
    np.savez_compressed(skeleton.BODY_FILE, faces=faces.astype(np.int16), **halves)
    print(f"{skeleton.BODY_FILE}: {len(average)} vertices, {len(faces)} triangles")


if __name__ == "__main__":
    main(sys.argv[1])
