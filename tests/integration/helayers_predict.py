"""Encrypted prediction on HELayers: MODEL INPUT.npy OUTPUT.npy. A script, since HELayers aborts."""

import sys

import numpy as np
import pyhelayers as he


def predict(path, plain_input):
    requirements = he.HeRunRequirements()
    requirements.set_he_context_options([he.SealCkksContext()])
    requirements.set_model_encrypted(False)
    requirements.set_lazy_mode(he.LazyMode.LAZY_ENCODING)
    requirements.optimize_for_batch_size(len(plain_input))
    net = he.NeuralNet()
    net.encode([path], requirements, he.PlainModelHyperParams())
    encoder, context = he.ModelIoEncoder(net), net.get_created_he_context()
    encrypted, prediction = he.EncryptedData(context), he.EncryptedData(context)
    encoder.encode_encrypt(encrypted, [plain_input])
    net.predict(prediction, encrypted)
    return encoder.decrypt_decode_output(prediction)


if __name__ == "__main__":
    np.save(sys.argv[3], predict(sys.argv[1], np.load(sys.argv[2])))
