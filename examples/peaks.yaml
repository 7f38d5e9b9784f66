# Trains the detector in peaks.py on the demo's hands. Run `make demo` first.
recipe: light
datasets:
  snapshots:
    images: ../knuckleflow-demo/snapshots/images
    boxes: ../knuckleflow-demo/snapshots/boxes.json
    metadata: ../knuckleflow-demo/snapshots/metadata.csv
detectors:
  - {name: peaks, architecture: "peaks:Peaks", size: 128, width: 48, steps: 300}
localisation:
  - {train: snapshots, test: [snapshots]}
