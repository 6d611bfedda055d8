"""mini-ImageNet and tieredImageNet, in the forms in which people hold them."""
