"""From a frame to boxes: preprocessing, the engine, decoding, NMS and tiles."""
