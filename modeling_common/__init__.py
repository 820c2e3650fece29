"""What all our models share. These files travel with a saved model, so they import only torch and transformers."""
