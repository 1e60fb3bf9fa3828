"""Never imported, so that a patch to this file is never exercised."""


def scale():
    return 1.0
