"""Labels as they are downloaded: classes, masks, boxes, depth and flow. They know no metric."""

from camshaft.data.labels.boxes import BoxLabels, Classes
from camshaft.data.labels.classes import folder_labels, open_label_array, read_labels, whole_number
from camshaft.data.labels.formats import label_kind, open_boxes, open_centres
from camshaft.data.labels.maps import Maps
from camshaft.data.labels.masks import VOID, Masks
from camshaft.data.labels.names import plain_name, read_class_names
from camshaft.data.labels.spots import Centres

__all__ = [
    "VOID",
    "BoxLabels",
    "Centres",
    "Classes",
    "Maps",
    "Masks",
    "folder_labels",
    "label_kind",
    "open_boxes",
    "open_centres",
    "open_label_array",
    "plain_name",
    "read_class_names",
    "read_labels",
    "whole_number",
]
