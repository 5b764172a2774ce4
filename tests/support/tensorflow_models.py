"""A script that saves small models in the working folder, each with inputs and TensorFlow's outputs."""

import keras
import numpy as np
import tensorflow as tf
import tf_keras

random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def record(name, feeds, outputs):
    np.savez(f"{name}.inputs.npz", **feeds)
    np.savez(f"{name}.outputs.npz", **{key: np.asarray(value) for key, value in outputs.items()})


def save_graph_def():
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        x, feed = tf.compat.v1.placeholder(tf.float32, [None, 8], "x"), normal(3, 8)
        y = tf.nn.softmax(tf.nn.gelu(tf.matmul(x, normal(8, 4), name="dense/MatMul")), name="scores")
        record("frozen.pb", {"x": feed}, {"scores": session.run(y, {x: feed})})
    tf.io.write_graph(graph, ".", "frozen.pb", as_text=False)


def save_saved_model():
    module, spec = tf.Module(), tf.TensorSpec([None, 4])
    module.weight = tf.Variable(normal(4))

    @tf.function(input_signature=[spec, spec])
    def difference(z, a):
        return {"scaled": a * module.weight, "difference": tf.subtract(z, a, name="subtract")}

    @tf.function(input_signature=[spec])
    def count(x):
        module.weight.assign_add(tf.reduce_sum(x, 0))
        return {"total": module.weight + x}

    tf.saved_model.save(module, "saved", signatures={"difference": difference, "count": count})
    feeds = {"z": normal(2, 4), "a": normal(2, 4)}
    record("saved", feeds, dict(sorted(difference(**feeds).items())))


def save_keras(library, name):
    library.utils.set_random_seed(0)
    layers = library.layers
    image, extra = library.Input((None, None, 3), name="image"), library.Input((2,), name="extra")
    features = layers.GlobalAveragePooling2D()(layers.BatchNormalization()(layers.Conv2D(4, 3, name="conv")(image)))
    joined = layers.Dropout(0.5)(layers.Concatenate()([features, extra]))
    model = library.Model([image, extra], [layers.Dense(3, name="kind")(joined), layers.Dense(4, name="box")(joined)])
    model.save(name)
    feeds = {"image": normal(2, 9, 12, 3), "extra": normal(2, 2)}
    record(name, feeds, dict(zip(("kind", "box"), model(list(feeds.values())), strict=True)))


save_graph_def()
save_saved_model()
save_keras(keras, "keras3.keras")
save_keras(tf_keras, "keras2.h5")
tf_keras.Sequential([tf_keras.Input((4,)), tf_keras.layers.Lambda(lambda x: 2 * x)]).save("lambda.h5")
