import sys

from shiftsweep import trainables

model = trainables.load_model(sys.argv[1], calibrate="temperature")
print(model.predict("images/amber/6/792.png").round(2).to_string(index=False))

images = model.preprocess("images/amber/6")  # a tensor, resized and scaled as in training
print(images.shape, model(images).shape, model.classes)
