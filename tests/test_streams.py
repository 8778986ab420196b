import jax
import numpy as np
import pytest

from ac_gq_jax.jax_tools import streams
from ac_gq_jax.jax_tools.runtime import exact_mode


@pytest.mark.parametrize("seed", [0, 7, 2**32 - 1, 2**40 + 3])
def test_the_streams_are_jax_s_own_bit_for_bit(seed):
    with exact_mode():
        key, data = jax.random.key(seed), jax.random.key_data
        for number in (0, 5, 2**32 - 1):
            np.testing.assert_array_equal(data(streams.fold_in(key, number)), data(jax.random.fold_in(key, number)))
        np.testing.assert_array_equal(streams.random_bits(key, (7, 3)), jax.random.bits(key, (7, 3), np.uint32))
        np.testing.assert_array_equal(streams.random_uniforms(key, (7, 3)), jax.random.uniform(key, (7, 3), np.float32))
        pairs = np.asarray(jax.random.bits(key, (21,), np.uint64))
        np.testing.assert_array_equal(streams.random_words(key, 42), np.append(pairs >> 32, pairs).astype(np.uint32))
