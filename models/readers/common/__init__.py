"""What the readers share: opening a file safely, and mapping other tools' weights onto our layers."""
