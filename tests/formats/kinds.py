"""SavedModels of many kinds. Each function writes one, whose signatures take `x` or nothing."""

import keras
import numpy as np
import tensorflow as tf

from tests.formats.models import SPEC, WIDTH, save_dense, save_v1, save_v2, v1, v1_graph, v1_signature, weight

KINDS = {}


def kind(function):
    KINDS[function.__name__] = function
    return function


def traced(function, *specs):
    return tf.function(function, input_signature=specs, autograph=False)


def words(x):
    return tf.where(x > 0, "a", "b")


def floats(x):
    return tf.cast(x, tf.float32)


@kind
def shared_weights_and_a_signature_without_inputs(path):
    kernel = tf.Variable(weight())
    layer = tf.function(lambda x, transpose: tf.tanh(tf.matmul(x, kernel, transpose_b=transpose)))
    signatures = {"tied": traced(lambda x: layer(x, True), SPEC), "kernel": traced(lambda: kernel * 2)}
    save_v2(path, lambda x: layer(layer(x, False), True), signatures, kernel=kernel, layer=layer)


@kind
def variables_of_other_types_and_of_no_shape(path):
    name, flag, half = tf.Variable(["1.5"]), tf.Variable(True), tf.Variable(weight().astype(np.float16))
    empty, free = tf.Variable(tf.zeros([0])), tf.Variable(weight(1), shape=tf.TensorShape(None))

    def serve(x):
        y = x @ floats(half) @ free + tf.strings.to_number(name) + tf.reduce_sum(empty)
        return tf.cond(flag, lambda: y, lambda: -y)

    save_v2(path, serve, variables_=[name, flag, half, empty, free])


@kind
def a_random_generator(path):
    random, kernel = tf.random.Generator.from_seed(1), tf.Variable(weight())
    save_v2(path, lambda x: x @ kernel + random.normal([WIDTH]), random=random, kernel=kernel)


@kind
def tables_from_constants_and_one_that_a_signature_fills(path):
    pairs = tf.lookup.KeyValueTensorInitializer(["a"], tf.constant([3], tf.int64))
    buckets = tf.lookup.StaticVocabularyTable(pairs, 2)
    rows = tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(np.arange(4096), weight().ravel()), 0.0
    )
    seen = tf.lookup.experimental.DenseHashTable(tf.string, tf.float32, -1.0, "", "$")
    seen.insert("a", 2.0)

    def learn(x):
        seen.insert("b", seen.lookup("b") + 5)
        return x

    def serve(x):
        return rows.lookup(buckets.lookup(words(x))) + seen.lookup(words(x)[0])

    save_v2(path, serve, {"learn": traced(learn, SPEC)}, tables=[buckets, rows, seen])


@kind
def an_asset_that_each_call_reads(path):
    (file := path.with_name("number.txt")).write_text("2.5")
    asset, kernel = tf.saved_model.Asset(str(file)), tf.Variable(weight())
    save_v2(path, lambda x: x @ kernel * tf.strings.to_number(tf.io.read_file(asset)), asset=asset, w=kernel)
    file.unlink()


@kind
def a_model_around_loaded_ones(path):
    with v1_graph() as (session, x):
        y = x @ v1.Variable(weight(1), use_resource=True)
        first = save_v1(path.with_name("v1"), session, x, y)
    old, new = (tf.saved_model.load(str(each)) for each in (first, save_dense(path.with_name("v2"))))
    save_v2(path, lambda x: old.signatures["serving_default"](new.serve(x))["output_0"], old=old, new=new)


@kind
def a_checkpoint_in_slices_across_shards(path):
    module = tf.Module()
    module.kernel, module.state = tf.Variable(weight()), tf.Variable(weight(1))
    serve = traced(lambda x: x @ module.kernel @ module.state.assign(module.state / 2), SPEC)
    policy = tf.train.experimental.MaxShardSizePolicy(6000)
    tf.saved_model.save(
        module, str(path), serve, tf.saved_model.SaveOptions(experimental_sharding_callback=policy)
    )


@kind
def mirrored_variables_and_an_alias(path):
    module = tf.Module()
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        module.kernel = tf.Variable(weight())
    inner = tf.function(lambda x: x @ module.kernel)
    module.serve = traced(lambda x: inner(x) + 1, SPEC)
    tf.saved_model.save(
        module, str(path), module.serve, tf.saved_model.SaveOptions(function_aliases={"inner": inner})
    )


@kind
def a_function_that_xla_compiles(path):
    kernel = tf.Variable(weight())
    compiled = tf.function(lambda x: tf.tanh(x @ kernel), jit_compile=True)
    save_v2(path, lambda x: compiled(x) @ kernel, kernel=kernel)


@kind
def a_signature_that_trains(path):
    kernel, fixed = tf.Variable(weight()), tf.Variable(weight(1))
    optimizer = keras.optimizers.SGD(0.1, 0.9)
    optimizer.build([kernel])

    def train(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.tanh(x @ fixed @ kernel))
        optimizer.apply_gradients([(tape.gradient(loss, kernel), kernel)])
        return loss

    signatures = {"train": traced(train, SPEC).get_concrete_function()}
    save_v2(
        path,
        lambda x: x @ fixed @ kernel,
        signatures,
        w=[kernel, fixed],
        state=[v.value for v in optimizer.variables],
    )


@kind
def keras_with_a_vocabulary_dropout_and_a_recurrent_layer(path):
    layers = keras.layers
    x = keras.Input([WIDTH], name="x")
    indices = layers.IntegerLookup(vocabulary=[1, 2])(layers.Discretization([-0.5, 0.0, 0.5])(x))
    embedded = layers.Dropout(0.5)(layers.Embedding(3, 48, mask_zero=True)(indices))
    keras.Model(x, layers.GRU(32)(embedded)).export(str(path), verbose=False)


@kind
def v1_partitioned_embeddings_of_which_one_is_written(path):
    with v1_graph() as (session, x):
        fixed, moving = (
            v1.get_variable(name, [WIDTH] * 2, partitioner=v1.fixed_size_partitioner(2), use_resource=False)
            for name in ("fixed", "moving")
        )
        with tf.control_dependencies([v1.assign_add(next(iter(moving)), tf.ones([WIDTH // 2, WIDTH]))]):
            step = v1_signature(x, tf.identity(x))
        indices = tf.cast(tf.abs(x) * 9, tf.int32)
        y = v1.nn.embedding_lookup(fixed, indices) + v1.nn.embedding_lookup(moving, indices)
        save_v1(path, session, x, y, {"step": step})


@kind
def v1_local_variables_tables_and_stripped_attributes(path):
    with v1_graph() as (session, x):
        kernel = v1.Variable(weight(), use_resource=False)
        local = v1.Variable(kernel * 2, collections=[v1.GraphKeys.LOCAL_VARIABLES], use_resource=False)
        static = v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [2.0]), 0.0)
        mutable = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 1.0)
        session.run(mutable.insert("b", 7.0))
        y = x @ local + static.lookup(words(x)) + mutable.lookup(words(x))
        setup = tf.group(v1.local_variables_initializer(), v1.tables_initializer())
        save_v1(path, session, x, y, legacy_init_op=setup, strip_default_attrs=True, clear_devices=True)


@kind
def v1_moving_averages_restored_under_other_names(path):
    with v1_graph() as (session, x):
        kernel, average = (v1.Variable(weight(seed), name=f"w{seed}") for seed in (0, 1))
        rate = v1.placeholder_with_default(0.5, [])
        saver = v1.train.Saver({"w1": kernel, "w0": average}, sharded=True)
        save_v1(path, session, x, (x @ kernel) * rate + x @ average, saver=saver)


@kind
def v1_with_a_graph_for_each_tag_set(path):
    builder = v1.saved_model.Builder(str(path))
    for tags in (["serve"], ["serve", "gpu"]):
        with v1_graph() as (session, x):
            y = tf.tanh(x @ v1.Variable(weight(), name="kernel") * len(tags) + 1)
            signatures = {"serving_default": v1_signature(x, y)}
            if tags == ["serve"]:
                session.run(v1.global_variables_initializer())
                builder.add_meta_graph_and_variables(session, tags, signatures)
            else:
                builder.add_meta_graph(tags, signatures)
    builder.save()
