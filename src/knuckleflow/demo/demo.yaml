# Drawn hands, not photographs. To study your own images, copy this file and change the paths.
name: demo
recipe: light
datasets:
  snapshots:                      # cluttered scenes and turned hands, with COCO boxes
    images: snapshots/images
    boxes: snapshots/boxes.json
    metadata: snapshots/metadata.csv
    split: 0.7                    # the share of subjects to train on
  scans:                          # a plain plate, with YOLO boxes that name only the joint
    images: scans/images
    boxes: scans/labels
    metadata: scans/metadata.csv
detectors:
  # Drawings are easy, so these are smaller than the recipe's. For photographs, use: [yolov3, frcnn50]
  - {name: frcnn18, architecture: frcnn50, backbone: resnet18.a1_in1k, size: 160, width: 48, steps: 260, proposals: 48}
  - {name: yolov3, size: 160, width: 48, steps: 260}
localisation:
  - {train: snapshots, test: [snapshots, scans], handedness: [m1, m2]}
matching:
  - {datasets: [scans], train: snapshots, handedness: m2, matchers: [densenet201]}
