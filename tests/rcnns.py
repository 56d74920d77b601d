"""torchvision's R-CNNs with seeded weights that behave somewhat as trained ones do."""

import torch


def image(frame):
    return torch.from_numpy(frame).flip(2).permute(2, 0, 1) / 255


@torch.no_grad()
def arranged(model, frame, background=0.0):
    """Each layer's outputs are scaled on this frame, so that scores, boxes and masks vary with what it shows.

    `background` is added to that class's logit, for fewer detections.
    """
    torch.manual_seed(0)
    rpn, predictor = model.rpn.head, model.roi_heads.box_predictor
    spreads = {rpn.bbox_pred: 0.2, predictor.cls_score: 2.0}

    def standardise(layer, _, output):
        axes = [axis for axis in range(output.ndim) if axis != 1]
        # Squeeze-and-excite has one value for each channel.
        spread = (output - output.mean(axes, keepdim=True)).square().mean().sqrt().item()
        if not spread > 0:
            return output
        gain = spreads.pop(layer, 1.0) / spread
        layer.weight.mul_(gain)
        if layer.bias is None:
            return output * gain
        layer.bias.sub_(output.mean(axes)).mul_(gain)
        layer.bias[0] += background * (layer is predictor.cls_score)
        hooks.pop(layer).remove()
        return layer.forward(*_)

    for name, value in model.state_dict().items():
        if value.ndim > 1:
            value.uniform_(-0.1, 0.1)
        elif value.is_floating_point():
            value.uniform_(*((-0.2, 0.2) if name.endswith(("bias", "mean")) else (0.6, 1.4)))
    kinds = torch.nn.Conv2d, torch.nn.ConvTranspose2d, torch.nn.Linear
    hooks = {x: x.register_forward_hook(standardise) for x in model.modules() if isinstance(x, kinds)}
    model.eval()([image(frame)])
    for hook in hooks.values():
        hook.remove()
    return model
