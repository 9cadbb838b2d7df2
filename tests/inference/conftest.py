from tests.features.conftest import one_thread, set_threads  # noqa: F401
