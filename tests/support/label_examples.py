"""The same labels, written in each format. `save` writes every text file."""

import json
from urllib.parse import quote

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 64, 32
NAMES = ("007", "café", "no")
BOXES = {"a1": [(2, 8, 4, 24, 20), (0, 0, 0, 64, 32)], "é2": [(1, 30, 10, 50, 30)]}  # class, corners


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def as_on_windows(path, text):
    if path.stem in BOXES:
        path = path.with_suffix(path.suffix.upper())
    text = "\n" + text.replace("\n", " \n\n")
    return put(path, "\ufeff" + text.replace("\n", "\r\n"))


def color(path, size=(WIDTH, HEIGHT)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size).save(path)
    return path


def depth(path, millimeters=1500):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full((HEIGHT, WIDTH), millimeters, np.uint16)).save(path)
    return path


def voc_object(name, corners, more=""):
    box = "".join(f"<{k}>{v}</{k}>" for k, v in zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True))
    return f"<object>{more}\n<name>{name}</name><bndbox>{box}</bndbox></object>\n"


def _frames(root, folder, save, suffix):
    save(root / "camera.json", '{"depth_units_per_meter": 1000}\n')
    for stem in BOXES:
        color(root / folder / f"{stem}{suffix}")
        depth(root / "depth" / f"{stem}{suffix}")


def write_yolo(root, save=put, suffix=".png", slash="/"):
    _frames(root, "images/train", save, suffix)
    save(root / "data.yaml", f"train: images{slash}train\nnames: [{', '.join(NAMES)}]\n")
    for stem, boxes in BOXES.items():
        rows = (
            f"{c} {(x1 + x2) / 2 / WIDTH} {(y1 + y2) / 2 / HEIGHT} {(x2 - x1) / WIDTH} {(y2 - y1) / HEIGHT}\n"
            for c, x1, y1, x2, y2 in boxes
        )
        save(root / f"labels/train/{stem}.txt", "".join(rows))
    return root


def write_darknet(root, save=put, suffix=".png", slash="/"):
    (write_yolo(root, save, suffix) / "data.yaml").unlink()
    for path in list((root / "labels/train").iterdir()):
        path.rename(root / "images/train" / path.name)
    (root / "labels/train").rmdir()
    save(root / "obj.data", f"classes = 3\ntrain = data{slash}train.txt\nnames = data{slash}obj.names\n")
    save(root / "obj.names", "\n".join(NAMES))
    save(root / "train.txt", "".join(f"data/images/train/{s}{suffix}\n" for s in BOXES).replace("/", slash))
    return root


def write_voc(root, save=put, suffix=".png", slash="/"):
    _frames(root, "JPEGImages", save, suffix)
    save(root / "ImageSets/Main/train.txt", "\n".join(BOXES))
    for stem, boxes in BOXES.items():
        objects = "".join(voc_object(NAMES[c], (x1 + 1, y1 + 1, x2, y2)) for c, x1, y1, x2, y2 in boxes)
        name = f"<filename>old{slash}{stem}{suffix}</filename>"
        save(
            root / f"Annotations/{stem}.xml",
            f'<?xml version="1.0"?>\n<annotation>{name}{objects}</annotation>',
        )
    return root


def write_coco(root, save=put, suffix=".png", slash="/"):
    _frames(root, "color", save, suffix)
    document = {
        "images": [{"id": stem, "file_name": f"color{slash}{stem}{suffix}"} for stem in BOXES],
        "categories": [{"id": index, "name": name} for index, name in enumerate(NAMES)],
        "annotations": [
            {"image_id": stem, "category_id": c, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for stem, boxes in BOXES.items()
            for c, x1, y1, x2, y2 in boxes
        ],
    }
    save(root / "train.json", json.dumps(document, indent=1, ensure_ascii=False))
    return root


def write_kitti(root, save=put, suffix=".png", slash="/"):
    save(root / "ImageSets/train.txt", "\n".join(BOXES))
    for stem, boxes in BOXES.items():
        color(root / f"image_2/{stem}{suffix}")
        rows = (f"{NAMES[c]} 0 0 0 {x1} {y1} {x2} {y2} 1 1 1 0 0 5 0\n" for c, x1, y1, x2, y2 in boxes)
        save(root / f"label_2/{stem}.txt", "".join(rows))
    return root


def write_bop(root, save=put, suffix=".png", slash="/"):
    """BOP numbers its classes and images, so it has no names."""
    scene, files = root / "train/000001", {"camera": {}, "gt": {}, "gt_info": {}}
    for index, boxes in enumerate(BOXES.values()):
        color(scene / f"rgb/{index:06}{suffix}")
        depth(scene / f"depth/{index:06}{suffix}")
        files["camera"][index] = {"cam_K": [50, 0, 32, 0, 50, 16, 0, 0, 1], "depth_scale": 1}
        files["gt"][index] = [{"obj_id": box[0] + 1} for box in boxes]
        files["gt_info"][index] = [
            {"bbox_visib": [x1, y1, x2 - x1 - 1, y2 - y1 - 1]} for _, x1, y1, x2, y2 in boxes
        ]
    for name, content in files.items():
        save(scene / f"scene_{name}.json", json.dumps(content, indent=1))
    return root


def write_labelme(root, save=put, suffix=".png", slash="/"):
    _frames(root, "train", save, suffix)
    for stem, boxes in BOXES.items():
        shapes = [
            {"label": NAMES[c], "points": [[x2, y1], [x1, y2]], "group_id": None, "shape_type": "rectangle"}
            for c, x1, y1, x2, y2 in boxes
        ]
        document = {"shapes": shapes, "imagePath": f"..{slash}old{suffix}", "imageWidth": WIDTH}
        save(root / f"train/{stem}.json", json.dumps(document, indent=1, ensure_ascii=False))
    return root


def studio_task(image, *values, **annotation):
    kinds = (next(key for key in value if key.endswith("labels")) for value in values)
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    result = [{"type": kind, "value": value, **size} for kind, value in zip(kinds, values, strict=True)]
    return {"data": {"image": image}, "annotations": [{"result": result, **annotation}]}


def write_label_studio(root, save=put, suffix=".png", slash="/"):
    _frames(root, "images", save, suffix)

    def percent(c, x1, y1, x2, y2):
        shares = x1 / WIDTH, y1 / HEIGHT, (x2 - x1) / WIDTH, (y2 - y1) / HEIGHT
        sides = {key: 100 * share for key, share in zip(("x", "y", "width", "height"), shares, strict=True)}
        return {**sides, "rectanglelabels": [NAMES[c]]}

    tasks = [
        studio_task(f"/data/upload/1/0a1b2c3d-{quote(stem)}{suffix}", *(percent(*box) for box in boxes))
        for stem, boxes in BOXES.items()
    ]
    save(root / "train.json", json.dumps(tasks, indent=1, ensure_ascii=False))
    return root


def write_cvat(root, save=put, suffix=".png", slash="/"):
    _frames(root, "images/Train", save, suffix)
    box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>\n'
    images = (
        f'<image name="{stem}{suffix}" subset="Train" width="{WIDTH}" height="{HEIGHT}">\n'
        f"{''.join(box.format(NAMES[c], *corners) for c, *corners in boxes)}</image>"
        for stem, boxes in BOXES.items()
    )
    save(root / "annotations.xml", f'<?xml version="1.0"?>\n<annotations>{"".join(images)}</annotations>')
    return root
